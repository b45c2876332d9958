"""Files as ends of copies, and safetensors."""
