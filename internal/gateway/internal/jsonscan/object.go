package jsonscan

import (
	"bytes"
	"encoding/json"
	"fmt"
	"iter"
)

const (
	// MaxMembers is how many members an Object may come with.
	MaxMembers = 4096

	// LongString is the size, with its quotes, above which an Outline lists a string.
	LongString = 4096
)

// An Object is a JSON object whose members can be read and set. Where a key is
// repeated, the last member counts, as it does for the engine.
type Object struct {
	text    []byte
	members []Member // in order, those that were added last
	changed bool
}

// A Member is a key and its value.
type Member struct {
	Key   []byte // decoded
	Value []byte // as JSON
	Outline

	at Span // of the value that it came with; zero if it was added
}

// An Outline is what the scan learnt of a value in passing.
type Outline struct {
	Items   int // its own elements or members
	Numbers int // without a sign, at any depth
	Long    []Long
}

// A Long is a long string, at any depth.
type Long struct {
	Key  []byte // the last one before it, in its quotes
	Span        // within the member's value
}

// Parse checks text and finds its members. The object shares its memory.
func Parse(text []byte) (*Object, error) {
	o, s, n := &Object{text: text, members: make([]Member, 0, 6)}, scanner{text: text}, 0
	err := s.members(func(key []byte, at Span) {
		if n++; n <= MaxMembers {
			o.members = append(o.members, Member{key, text[at.Start:at.End], s.outline, at})
		}
	})
	if err != nil {
		return nil, err
	}
	if n > MaxMembers {
		return nil, fmt.Errorf("it has an object of more than %d members", MaxMembers)
	}
	return o, nil
}

// Len returns the number of members, duplicates included.
func (o *Object) Len() int { return len(o.members) }

// All yields the members, duplicates included.
func (o *Object) All() iter.Seq[Member] {
	return func(yield func(Member) bool) {
		for _, m := range o.members {
			if !yield(m) {
				return
			}
		}
	}
}

func (o *Object) find(key string) *Member {
	for i := len(o.members) - 1; i >= 0; i-- {
		if string(o.members[i].Key) == key {
			return &o.members[i]
		}
	}
	return nil
}

// Get returns a member, or nil if it is absent or null.
func (o *Object) Get(key string) *Member {
	if m := o.find(key); m != nil && string(m.Value) != "null" {
		return m
	}
	return nil
}

// Text returns the content of a string and the JSON of any other value. It is
// empty for a member that is absent or null.
func (o *Object) Text(key string) []byte {
	if m := o.Get(key); m != nil {
		return Text(m.Value)
	}
	return nil
}

// Text returns the content of a checked string, and any other value as it is.
func Text(value []byte) []byte {
	if value[0] == '"' {
		return Unquote(value)
	}
	return value
}

// Set replaces a member's value with JSON, or adds the member.
func (o *Object) Set(key string, value []byte) { o.put(Member{Key: []byte(key), Value: value}) }

func (o *Object) put(m Member) {
	o.changed = true
	if old := o.find(string(m.Key)); old != nil {
		old.Value, old.Outline = m.Value, m.Outline
	} else {
		o.members = append(o.members, Member{Key: m.Key, Value: m.Value, Outline: m.Outline})
	}
}

// Merge sets the members of the object in text: those that o lacks or has as
// null, or with force all of them. Where both have an object, so it goes on within.
func (o *Object) Merge(text []byte, force bool) error {
	other, err := Parse(text)
	if err != nil {
		return err
	}
	for _, m := range other.members {
		switch own := o.Get(string(m.Key)); {
		case own != nil && own.Value[0] == '{' && m.Value[0] == '{':
			inner, err := Parse(own.Value)
			if err == nil {
				err = inner.Merge(m.Value, force)
			}
			if err != nil {
				return err
			}
			o.put(Member{Key: m.Key, Value: bytes.Join(inner.Pieces(), nil)})
		case own == nil || force:
			o.put(m)
		}
	}
	return nil
}

// Pieces returns the text as it now is, in pieces that share its memory. Added members come first.
func (o *Object) Pieces() [][]byte {
	if !o.changed {
		return [][]byte{o.text}
	}
	done := bytes.IndexByte(o.text, '{') + 1
	pieces := [][]byte{o.text[:done], nil}
	var added []byte
	for _, m := range o.members {
		switch {
		case m.at.End == 0:
			key, _ := json.Marshal(string(m.Key)) // cannot fail on a string
			added = fmt.Appendf(added, "%s:%s,", key, m.Value)
		case !bytes.Equal(m.Value, o.text[m.at.Start:m.at.End]): // which is quick for the same memory
			pieces, done = append(pieces, o.text[done:m.at.Start], m.Value), m.at.End
		}
	}
	if pieces[1] = added; o.members[0].at.End == 0 {
		pieces[1] = added[:len(added)-1] // no member follows
	}
	return append(pieces, o.text[done:])
}
