"""Records a PyTorch run. Only `recorder` and the modules that write files can be imported without torch."""
