"""Bytes or rows in; typed columns and rejections out."""
