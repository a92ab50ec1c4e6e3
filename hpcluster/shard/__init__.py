"""A rank's rows as blocks: visiting, sampling and moving them, within a budget of memory."""
