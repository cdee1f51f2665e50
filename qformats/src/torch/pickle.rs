//! A pickle, read as data. Calls and classes are recorded by name; nothing is looked up or run.
//!
//! Objects live in one list and refer to each other by index, so sharing, cycles and depth cost
//! nothing: each opcode adds at most one object.

use std::collections::BTreeMap;

use crate::{Error, Limits, Result};

pub(crate) type Id = usize;

#[derive(Debug)]
pub(crate) enum Object<'a> {
    Int(i64),
    Text(&'a [u8]),
    /// A tuple, list or set.
    Sequence(Vec<Id>),
    /// Keys and values, alternating.
    Dict(Vec<Id>),
    Global {
        module: &'a [u8],
        name: &'a [u8],
    },
    Call {
        callee: Id,
        arguments: Id,
    },
    /// A reference to something outside the pickle: for PyTorch, a storage.
    Persistent(Id),
    /// Something whose value no tensor needs, such as a float or `None`.
    Other,
}

pub(crate) struct Pickle<'a> {
    objects: Vec<Object<'a>>,
    pub root: Id,
    /// The bytes after the pickle's end.
    pub rest: &'a [u8],
}

impl<'a> Pickle<'a> {
    pub fn parse(bytes: &'a [u8], limits: &Limits) -> Result<Self> {
        let mut machine = Machine {
            input: bytes,
            ..Machine::default()
        };
        let root = machine.run(limits.header_bytes);
        limits.check_header(machine.held_bytes)?;
        match root {
            Some(root) => Ok(Self {
                objects: machine.objects,
                root,
                rest: machine.input,
            }),
            None => {
                let offset = bytes.len() - machine.input.len();
                Err(Error::damaged(format!(
                    "its pickle is cut short or invalid near byte {offset}"
                )))
            }
        }
    }

    pub fn objects(&self) -> &[Object<'a>] {
        &self.objects
    }

    pub fn int(&self, id: Id) -> Option<i64> {
        match self.objects[id] {
            Object::Int(value) => Some(value),
            _ => None,
        }
    }

    pub fn text(&self, id: Id) -> Option<&'a str> {
        match self.objects[id] {
            Object::Text(bytes) => name(bytes),
            _ => None,
        }
    }

    pub fn sequence(&self, id: Id) -> Option<&[Id]> {
        match &self.objects[id] {
            Object::Sequence(items) => Some(items),
            _ => None,
        }
    }

    /// The entries of a dictionary whose keys are strings.
    pub fn entries(&self, id: Id) -> Option<impl Iterator<Item = (&'a str, Id)>> {
        match &self.objects[id] {
            Object::Dict(items) => Some(
                items
                    .chunks_exact(2)
                    .filter_map(|pair| Some((self.text(pair[0])?, pair[1]))),
            ),
            _ => None,
        }
    }

    pub fn global(&self, id: Id) -> Option<(&'a str, &'a str)> {
        match self.objects[id] {
            Object::Global {
                module,
                name: member,
            } => Some((name(module)?, name(member)?)),
            _ => None,
        }
    }

    /// The module and name of what a call would call, and its arguments.
    pub fn call(&self, id: Id) -> Option<((&'a str, &'a str), &[Id])> {
        match self.objects[id] {
            Object::Call { callee, arguments } => {
                Some((self.global(callee)?, self.sequence(arguments)?))
            }
            _ => None,
        }
    }

    pub fn persistent(&self, id: Id) -> Option<&[Id]> {
        match self.objects[id] {
            Object::Persistent(id) => self.sequence(id),
            _ => None,
        }
    }
}

/// One string can be referred to many times, so only those short enough to be names are given out.
fn name(bytes: &[u8]) -> Option<&str> {
    const LONGEST_NAME: usize = 4096;
    (bytes.len() <= LONGEST_NAME).then(|| std::str::from_utf8(bytes).ok())?
}

#[derive(Default)]
struct Machine<'a> {
    input: &'a [u8],
    objects: Vec<Object<'a>>,
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: BTreeMap<u64, Id>,
    /// About as much memory as the opcodes so far can have taken.
    held_bytes: u64,
}

impl<'a> Machine<'a> {
    fn run(&mut self, most_bytes: u64) -> Option<Id> {
        loop {
            self.held_bytes += size_of::<Object>() as u64;
            (self.held_bytes <= most_bytes).then_some(())?;
            match self.take(1)?[0] {
                b'.' => return self.stack.pop(),
                opcode => {
                    if !self.rearrange(opcode)? {
                        let object = self.make(opcode)?;
                        self.stack.push(self.objects.len());
                        self.objects.push(object);
                    }
                }
            }
        }
    }

    /// Carries out an opcode that makes no object; false if it is not one of those.
    fn rearrange(&mut self, opcode: u8) -> Option<bool> {
        match opcode {
            0x80 => drop(self.take(1)?), // PROTO
            0x95 => drop(self.take(8)?), // FRAME
            b'(' => self.marks.push(self.stack.len()),
            b'0' | b'b' => drop(self.stack.pop()?), // POP, and BUILD, whose state is not needed
            b'1' => drop(self.pop_to_mark()?),
            b'2' => self.stack.push(*self.stack.last()?),
            b'q' | b'r' | 0x94 => {
                // BINPUT, LONG_BINPUT, MEMOIZE
                let key = match opcode {
                    b'q' => self.unsigned(1)?,
                    b'r' => self.unsigned(4)?,
                    _ => self.memo.len() as u64,
                };
                self.memo.insert(key, *self.stack.last()?);
            }
            b'h' | b'j' => {
                // BINGET, LONG_BINGET
                let key = self.unsigned(if opcode == b'h' { 1 } else { 4 })?;
                self.stack.push(*self.memo.get(&key)?);
            }
            b'a' | b's' | b'e' | b'u' | 0x90 => {
                // APPEND, SETITEM, APPENDS, SETITEMS, ADDITEMS
                let added = match opcode {
                    b'a' => self.pop_last(1)?,
                    b's' => self.pop_last(2)?,
                    _ => self.pop_to_mark()?,
                };
                if let Object::Sequence(items) | Object::Dict(items) =
                    &mut self.objects[*self.stack.last()?]
                {
                    items.extend(added);
                }
            }
            _ => return Some(false),
        }
        Some(true)
    }

    fn make(&mut self, opcode: u8) -> Option<Object<'a>> {
        Some(match opcode {
            b'N' | 0x88 | 0x89 => Object::Other, // None, True, False
            b'G' => self.take(8).map(|_| Object::Other)?,
            b'K' => Object::Int(self.unsigned(1)? as i64),
            b'M' => Object::Int(self.unsigned(2)? as i64),
            b'J' => signed(self.take(4)?),
            0x8a => signed(self.counted(1)?),
            0x8b => signed(self.counted(4)?),
            // Strings and bytes, by the width of their length.
            b'U' | b'C' | 0x8c => Object::Text(self.counted(1)?),
            b'T' | b'B' | b'X' => Object::Text(self.counted(4)?),
            0x8d | 0x8e | 0x96 => Object::Text(self.counted(8)?),
            b')' | b']' | 0x8f => Object::Sequence(Vec::new()),
            0x85..=0x87 => Object::Sequence(self.pop_last(usize::from(opcode - 0x84))?),
            b't' | b'l' | 0x91 => Object::Sequence(self.pop_to_mark()?),
            b'}' => Object::Dict(Vec::new()),
            b'd' => Object::Dict(self.pop_to_mark()?),
            b'c' => Object::Global {
                module: self.line()?,
                name: self.line()?,
            },
            0x93 => {
                // STACK_GLOBAL
                let (name, module) = (self.stack.pop()?, self.stack.pop()?);
                match (&self.objects[module], &self.objects[name]) {
                    (Object::Text(module), Object::Text(name)) => Object::Global { module, name },
                    _ => return None,
                }
            }
            b'R' | 0x81 | 0x92 => {
                // REDUCE, NEWOBJ, and NEWOBJ_EX with its keywords
                self.pop_last(usize::from(opcode == 0x92))?;
                let (arguments, callee) = (self.stack.pop()?, self.stack.pop()?);
                match self.objects[callee] {
                    Object::Global {
                        module: b"collections",
                        name: b"OrderedDict",
                    } => Object::Dict(Vec::new()),
                    _ => Object::Call { callee, arguments },
                }
            }
            b'Q' => Object::Persistent(self.stack.pop()?),
            _ => return None,
        })
    }

    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.input.split_off(..count)
    }

    fn unsigned(&mut self, width: usize) -> Option<u64> {
        Some(
            self.take(width)?
                .iter()
                .rev()
                .fold(0, |value, &byte| value << 8 | u64::from(byte)),
        )
    }

    fn counted(&mut self, width: usize) -> Option<&'a [u8]> {
        let count = usize::try_from(self.unsigned(width)?).ok()?;
        self.take(count)
    }

    fn line(&mut self) -> Option<&'a [u8]> {
        let length = self.input.iter().position(|&byte| byte == b'\n')?;
        Some(&self.take(length + 1)?[..length])
    }

    fn pop_last(&mut self, count: usize) -> Option<Vec<Id>> {
        Some(self.stack.split_off(self.stack.len().checked_sub(count)?))
    }

    fn pop_to_mark(&mut self) -> Option<Vec<Id>> {
        let mark = self.marks.pop()?;
        self.pop_last(self.stack.len().checked_sub(mark)?)
    }
}

fn signed<'a>(little_endian: &[u8]) -> Object<'a> {
    if little_endian.len() > 8 {
        return Object::Other;
    }
    let sign = if little_endian.last().is_some_and(|&byte| byte >= 0x80) {
        -1
    } else {
        0
    };
    Object::Int(
        little_endian
            .iter()
            .rev()
            .fold(sign, |value, &byte| value << 8 | i64::from(byte)),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_is_only_recorded() {
        let pickle = Pickle::parse(
            b"\x80\x02cshop\norder\nJ\xfe\xff\xff\xff\x8a\x02\x00\x01\x86R.more",
            &Limits::default(),
        )
        .unwrap();
        let (callee, arguments) = pickle.call(pickle.root).unwrap();
        assert_eq!(callee, ("shop", "order"));
        assert_eq!(
            [pickle.int(arguments[0]), pickle.int(arguments[1])],
            [Some(-2), Some(256)]
        );
        assert_eq!(pickle.rest, b"more");
    }

    #[test]
    fn depth_and_sharing_cost_one_object_each() {
        // Each step pairs the last tuple with itself.
        let bytes = [b"N".as_slice(), &b"2\x86".repeat(100_000), b"."].concat();
        let mut limits = Limits::default();
        assert_eq!(
            Pickle::parse(&bytes, &limits).unwrap().objects().len(),
            100_001
        );
        // Each byte has become an object many times its size.
        limits.header_bytes = 4 * bytes.len() as u64;
        let refusal = Pickle::parse(&bytes, &limits).err().unwrap();
        assert_eq!(refusal.kind(), crate::ErrorKind::Limit);
    }
}
