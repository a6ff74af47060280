"""The plots of a study: what there are, how each is drawn, and which view of it is shown."""
