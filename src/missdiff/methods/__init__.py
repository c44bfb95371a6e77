"""Joins the codecs to the networks: each method takes a matrix of values in, and gives one back."""
