"""Views: arrays that are made from others as they are read. `operations` is the way in."""
