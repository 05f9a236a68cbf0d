//! The two servers of a comparison, and pairs of values that belong to them.

use std::ops::{Index, IndexMut};

use crate::model::ServerRole;

pub const SIDES: [ServerRole; 2] = [ServerRole::Publisher, ServerRole::Subscriber];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Both<T> {
    pub publisher: T,
    pub subscriber: T,
}

impl<T: Clone> Both<T> {
    pub fn same(value: T) -> Both<T> {
        Both {
            publisher: value.clone(),
            subscriber: value,
        }
    }
}

impl<T> Index<ServerRole> for Both<T> {
    type Output = T;

    fn index(&self, side: ServerRole) -> &T {
        match side {
            ServerRole::Publisher => &self.publisher,
            ServerRole::Subscriber => &self.subscriber,
        }
    }
}

impl<T> IndexMut<ServerRole> for Both<T> {
    fn index_mut(&mut self, side: ServerRole) -> &mut T {
        match side {
            ServerRole::Publisher => &mut self.publisher,
            ServerRole::Subscriber => &mut self.subscriber,
        }
    }
}
