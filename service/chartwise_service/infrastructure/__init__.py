"""What every feature builds on: settings, the database, the object store and the HTTP server."""
