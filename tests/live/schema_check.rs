//! `check --subscriber` compares the two schemas.
