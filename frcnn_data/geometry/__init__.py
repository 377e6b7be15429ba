"""Boxes, warps, masks as run lengths, and the tables of objects and proposals that hold them."""
