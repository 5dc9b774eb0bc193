"""Running one server or a group: access, storage and workers."""
