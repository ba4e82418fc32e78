"""The HTTP server and the demo page. Each needs its extra."""
