"""The lessons of the Learn screen. Every figure is computed beforehand from built-in data, and the page looks it up."""
