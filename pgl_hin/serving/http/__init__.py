"""A run folder behind HTTP, and the page that explores it. `app.create_app` joins the parts."""
