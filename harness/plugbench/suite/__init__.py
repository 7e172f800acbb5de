"""The families. Each module here that defines FAMILY joins the catalog."""
