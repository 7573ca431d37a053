//! Blocks in files that have no name, so that nothing is left of them whatever ends the process.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use crate::{Error, Result};

/// A file to append blocks to. Its room is freed when it and all its blocks are dropped.
pub(super) struct Scratch {
    folder: Rc<Path>,
    file: Option<Rc<File>>,
}

#[derive(Clone)]
pub(super) struct Spilled {
    folder: Rc<Path>,
    file: Rc<File>,
    offset: u64,
    pub len: usize,
}

fn name(folder: &Path) -> String {
    format!("the state beyond memory in {}", folder.display())
}

impl Scratch {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.into(), file: None }
    }

    pub fn append(&mut self, block: &[u8]) -> Result<Spilled> {
        let mut append = || -> io::Result<_> {
            let file =
                self.file.take().map_or_else(|| tempfile::tempfile_in(&self.folder).map(Rc::new), Ok)?;
            let file = Rc::clone(self.file.insert(file));
            let offset = (&*file).seek(SeekFrom::End(0))?;
            (&*file).write_all(block).map(|()| (file, offset))
        };
        let (file, offset) = append().map_err(|cause| Error::Write { name: name(&self.folder), cause })?;
        Ok(Spilled { folder: Rc::clone(&self.folder), file, offset, len: block.len() })
    }
}

impl Spilled {
    pub fn read(&self, part: Range<usize>) -> Result<Cow<'static, [u8]>> {
        let (mut file, mut bytes) = (&*self.file, vec![0; part.len()]);
        let read = file
            .seek(SeekFrom::Start(self.offset + part.start as u64))
            .and_then(|_| file.read_exact(&mut bytes));
        read.map(|()| bytes.into()).map_err(|cause| Error::Read { name: name(&self.folder), cause })
    }

    pub fn whole(&self) -> Result<Vec<u8>> {
        self.read(0..self.len).map(Cow::into_owned)
    }
}
