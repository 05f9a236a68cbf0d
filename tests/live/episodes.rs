//! Each planted cause of a subject's lag is named, and no other.
