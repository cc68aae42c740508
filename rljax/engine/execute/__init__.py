"""Fitting the runs to the devices, compiling them and training them."""
