"""The parts of the HTML tearsheet."""
