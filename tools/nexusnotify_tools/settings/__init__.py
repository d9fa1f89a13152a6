"""The settings of `nexusnotify node`, from flags, variables and a file. Start with `loading`."""
