"""The figure of the whole model: its words, its own layout, and its drawing as SVG and PNG."""
