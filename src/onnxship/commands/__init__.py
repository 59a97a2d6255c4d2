"""The subcommands of `onnxship`. Each imports what is slow to load only when it runs."""
