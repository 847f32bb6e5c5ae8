"""The command line: a thin wrapper that keeps results on stdout and progress on stderr."""

from ridgedask._cli.commands import main as main
