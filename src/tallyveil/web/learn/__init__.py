"""Every figure that Learn can show, worked out beforehand from built-in data. The page only looks them up."""
