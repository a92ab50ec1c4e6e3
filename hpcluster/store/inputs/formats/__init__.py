"""A file or a folder for each format. Each defines a `Reader`, which `registry` lists."""
