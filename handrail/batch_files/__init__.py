"""Reads a batch's input file and writes its results."""
