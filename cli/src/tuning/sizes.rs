//! A program's tunable sizes, by the IR's names and by Futhark's.

use syncut::Program;
use syncut_ir::{Op, SizeClass, SizeOp};

pub struct Size<'a> {
    pub name: &'a str,
    /// The entry point or function that has it, or `None` among the constants.
    owner: Option<&'a str>,
    /// `None` for one that the program's author declared.
    pub class: Option<&'a SizeClass>,
}

impl Size<'_> {
    /// As Futhark's executables list it.
    pub fn qualified(&self) -> String {
        self.owner.map_or_else(|| self.name.into(), |owner| format!("{owner}.{}", self.name))
    }

    /// Futhark's tools put the owner's name in front, and people may not.
    pub fn answers_to(&self, name: &str) -> bool {
        name.strip_suffix(self.name).is_some_and(|owner| owner.is_empty() || owner.ends_with('.'))
    }
}

/// In the order of the program. A size that is used twice is there twice.
pub fn all(program: &Program) -> Vec<Size<'_>> {
    let mut sizes = Vec::new();
    for (id, function) in program.functions() {
        let owner = function.entry().map_or(function.name(), |entry| &entry.name);
        let owner = (id != program.constants()).then_some(owner);
        for stm in function.statements() {
            let Op::Size(size) = &function[stm].op else { continue };
            let (name, class) = match &**size {
                SizeOp::Get { name, class } | SizeOp::AtMost { name, class, .. } => (name, Some(class)),
                SizeOp::Blocks { name, .. } => (name, Some(&SizeClass::Grid)),
                SizeOp::User { name, .. } => (name, None),
                SizeOp::Max(_) => continue,
            };
            sizes.push(Size { name, owner, class });
        }
    }
    sizes
}
