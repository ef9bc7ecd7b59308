"""What web servers say of their files: index pages, WebDAV listings, and the URLs in them."""
