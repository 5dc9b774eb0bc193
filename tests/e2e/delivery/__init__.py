"""The way of a call from a job to the store, through failures."""
