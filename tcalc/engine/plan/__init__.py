"""From a graph to stages: lowering, fusion, scheduling and the projection of memory."""
