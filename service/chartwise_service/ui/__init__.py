"""The pages under /ui: templates rendered on the server, with one stylesheet and no script."""
