"""CLUBS‖: the clusters and the outliers, with no parameter. `fit.fit_clubs` is the way in."""
