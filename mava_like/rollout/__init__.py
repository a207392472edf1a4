"""Steps environments and cuts what they did into sequences. It needs no JAX."""
