"""The compiled per-row path: search, certificate, directions and the local fit."""
