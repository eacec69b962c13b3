"""Files and folders as passages of archival memory."""
