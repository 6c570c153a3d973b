//! A vector that several series may hold at once, as a table's columns all have the same steps and times.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Changing a shared vector copies it first. One that was never shared has no count to check, which keeps pushes fast.
#[derive(Clone)]
pub enum CowVec<T> {
    Own(Vec<T>),
    Shared(Arc<Vec<T>>),
}

impl<T: Clone> CowVec<T> {
    /// A further handle on the same memory.
    pub fn share(&mut self) -> Self {
        if let Self::Own(items) = self {
            *self = Self::Shared(Arc::new(std::mem::take(items)));
        }
        self.clone()
    }

    /// The number of items that only this handle keeps in memory.
    pub fn unshared(&self) -> usize {
        if let Self::Own(items) = self { items.len() } else { 0 }
    }

    #[cold]
    fn copy(&mut self) -> &mut Vec<T> {
        *self = Self::Own(self.to_vec());
        self
    }
}

impl<T> Deref for CowVec<T> {
    type Target = Vec<T>;

    fn deref(&self) -> &Vec<T> {
        match self {
            Self::Own(items) => items,
            Self::Shared(items) => items,
        }
    }
}

impl<T: Clone> DerefMut for CowVec<T> {
    fn deref_mut(&mut self) -> &mut Vec<T> {
        match self {
            Self::Own(items) => items,
            Self::Shared(_) => self.copy(),
        }
    }
}

impl<T> Default for CowVec<T> {
    fn default() -> Self {
        Self::Own(Vec::new())
    }
}

impl<T> From<Vec<T>> for CowVec<T> {
    fn from(items: Vec<T>) -> Self {
        Self::Own(items)
    }
}

impl<T> FromIterator<T> for CowVec<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::Own(Vec::from_iter(items))
    }
}

impl<'a, T> IntoIterator for &'a CowVec<T> {
    type Item = &'a T;
    type IntoIter = std::slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<T> AsRef<[T]> for CowVec<T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<T: PartialEq, Other: AsRef<[T]>> PartialEq<Other> for CowVec<T> {
    fn eq(&self, other: &Other) -> bool {
        self[..] == *other.as_ref()
    }
}

impl<T: std::fmt::Debug> std::fmt::Debug for CowVec<T> {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        self[..].fmt(out)
    }
}

impl<T: Serialize> Serialize for CowVec<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.deref().serialize(serializer)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for CowVec<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::deserialize(deserializer).map(Self::Own)
    }
}
