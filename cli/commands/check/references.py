"""Given to the server of `probe check`: the references for the results that a dump holds."""

from probe._check_dumped import register_references

register_references()
