"""Descriptions of data, code and traced programs that stay the same from one process to the next."""
