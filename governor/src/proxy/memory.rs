//! Shared data without Envoy, for workers that take turns on one thread.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::SharedData;

type Versioned = (Vec<u8>, u32);

#[derive(Clone, Default)]
pub struct Memory(pub Rc<RefCell<BTreeMap<String, Versioned>>>);

impl SharedData for Memory {
    fn get(&self, key: &str) -> Option<Versioned> {
        self.0.borrow().get(key).cloned()
    }

    fn set(&self, key: &str, value: &[u8], version: Option<u32>) -> bool {
        let mut values = self.0.borrow_mut();
        let is_current = values.get(key).map(|(_, version)| *version) == version;
        if is_current {
            values.insert(key.into(), (value.into(), version.unwrap_or(0).wrapping_add(1)));
        }
        is_current
    }
}
