//! `watch` follows a user's subscription.
