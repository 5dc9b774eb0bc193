"""The verdict on a call: on a server, in the process and for a dump."""
