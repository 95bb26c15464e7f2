"""What lies at the top of a dump."""

INFO_FILE = "dump_info.json"
FOLDERS = BATCHES, MODELS, LOSSES, OPS = "01dump_dataset", "02dump_model", "03dump_loss", "04dump_op"
