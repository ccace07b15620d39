"""Markdown rendered as it arrives.

A parser of whole documents may change its mind about early lines when later ones come, and rows in the
scrollback can't be taken back. So blocks are recognised here a line at a time, and each source line keeps
a line of its own; markdown-it reads what is within a line, and Pygments colours code.
"""
