//! `capacity` searches with the user's load tool.
