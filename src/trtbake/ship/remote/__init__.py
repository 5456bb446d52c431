"""`--ssh`: carry a command to another machine, and follow it from here."""
