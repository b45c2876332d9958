"""Raw buffers, and copies between them."""
