"""Power iteration clustering (Lin and Cohen, ICML 2010), of points or of a given graph."""
