"""The subcommands of `onnxship`. Each imports what it needs only when it runs."""
