//! A user's subscription in the summary, the page and the metrics.
