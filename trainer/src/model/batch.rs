//! What goes into a forward pass: rows, and the way they take through the groups.

/// A parameter group of one model, by its place there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Group(pub usize);

/// One step on the way from input to head.
#[derive(Clone, Debug)]
pub enum Stage {
    /// Every row goes through this group.
    Shared(Group),
    /// Each row goes through the dense group listed for its task. Tasks may share one.
    ByTask(Vec<Group>),
    /// Each row goes through every copy, and gets their outputs' weighted sum. The vector `weights` has a row for each
    /// task from `first_task` on, and a column for each copy.
    Mixed { copies: Vec<Group>, weights: Group, first_task: usize },
}

/// How groups are joined for a pass: the input goes through the trunk, whose output feeds every head.
#[derive(Clone, Debug)]
pub struct Wiring {
    /// A recurrent group, if any, is here.
    pub trunk: Vec<Stage>,
    pub heads: Vec<Vec<Stage>>,
}

impl Wiring {
    /// Networks that read the same input and share nothing.
    pub fn side_by_side(groups: &[Group]) -> Self {
        Self { trunk: Vec::new(), heads: groups.iter().map(|&group| vec![Stage::Shared(group)]).collect() }
    }
}

/// The shape of an engine's observation store.
#[derive(Clone, Copy, Default)]
pub struct Store {
    pub places: usize,
    /// The numbers at each place.
    pub width: usize,
    /// They are pixels, and can be kept in a byte each.
    pub bytes: bool,
}

#[derive(Clone, Copy)]
pub enum Rows<'a> {
    /// Row after row.
    Host(&'a [f32]),
    /// Places in the engine's observation store, `frames` of them to a row.
    Stored(&'a [u32]),
}

/// Makes a batch a set of sequences: row `t * sequences + s` is time `t` of sequence `s`.
#[derive(Clone, Copy)]
pub struct Sequences<'a> {
    /// The recurrent state of each sequence before its first row.
    pub first_state: &'a [f32],
    /// For each row, whether it opens an episode, and so meets a state of zeros. Empty if none does.
    pub episode_starts: &'a [bool],
}

#[derive(Clone, Copy)]
pub struct Batch<'a> {
    pub rows: Rows<'a>,
    /// The numbers in a row.
    pub width: usize,
    pub frames: usize,
    /// Further columns for each row, such as the actions that a critic reads.
    pub appended: &'a [f32],
    /// The task of each row, for the stages that ask.
    pub tasks: &'a [u32],
    pub sequences: Option<Sequences<'a>>,
}

impl<'a> Batch<'a> {
    pub fn new(rows: Rows<'a>, width: usize) -> Self {
        Self { rows, width, frames: 1, appended: &[], tasks: &[], sequences: None }
    }

    pub fn count(&self) -> usize {
        match self.rows {
            Rows::Host(values) => values.len() / self.width,
            Rows::Stored(places) => places.len() / self.frames,
        }
    }

    pub fn full_width(&self) -> usize {
        self.width + self.appended.len() / self.count()
    }
}

/// Whether `backward` may follow. Saying no spares the torch engine its graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Acting,
    Learning,
}

/// Which gradients `backward` works out.
pub enum Toward<'a> {
    Parameters,
    /// The parameters of these groups alone.
    Groups(&'a [Group]),
    /// Written over the slice, whose length tells for how many columns: the last of each row, appended ones included.
    Inputs(&'a mut [f32]),
}
