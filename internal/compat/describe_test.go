package compat

import (
	"fmt"
	"go/types"
	"iter"
	"path"
	"reflect"
	"strings"
)

// describeAPI returns a line for each thing that a user of the package can rely
// on. A compatible change only adds lines.
func describeAPI(p *types.Package) []string {
	d := &describer{pkg: p, seen: map[*types.TypeName]bool{}}
	for _, name := range p.Scope().Names() {
		if object := p.Scope().Lookup(name); object.Exported() {
			d.object(object)
		}
	}
	return d.lines
}

type describer struct {
	pkg   *types.Package
	seen  map[*types.TypeName]bool
	lines []string
}

func (d *describer) add(format string, args ...any) {
	d.lines = append(d.lines, strings.TrimPrefix(d.pkg.Path(), path.Dir(module)+"/")+": "+fmt.Sprintf(format, args...))
}

func (d *describer) object(object types.Object) {
	switch object := object.(type) {
	case *types.Const:
		d.add("const %s %s = %s", object.Name(), d.text(object.Type()), object.Val().ExactString())
	case *types.Var:
		d.add("var %s %s", object.Name(), d.text(object.Type()))
	case *types.Func:
		d.add("func %s%s%s", object.Name(), d.typeParameters(object.Signature().TypeParams()), d.signature(object.Signature()))
	case *types.TypeName:
		d.declaration(object)
	}
}

// declaration describes a type by its underlying one, so a type that is defined
// on an internal type shows whatever fields that one lets through.
func (d *describer) declaration(object *types.TypeName) {
	if d.seen[object] {
		return
	}
	d.seen[object] = true
	name, t := d.name(object), object.Type()
	parameters := d.typeParameters(t.(interface{ TypeParams() *types.TypeParamList }).TypeParams())
	if object.IsAlias() {
		d.add("type %s%s = %s", name, parameters, d.text(types.Unalias(t)))
		return
	}
	if structure, ok := t.Underlying().(*types.Struct); ok {
		d.add("type %s%s struct", name, parameters)
		d.fields(name, structure)
	} else {
		// An interface is one line, since a further method breaks its implementations.
		d.add("type %s%s %s", name, parameters, d.text(t.Underlying()))
	}
	for method := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		if f := method.Obj().(*types.Func); f.Exported() {
			d.add("type %s, method %s%s", name, f.Name(), d.signature(f.Signature()))
			if types.NewMethodSet(t).Lookup(f.Pkg(), f.Name()) != nil {
				d.add("type %s, method %s takes a value receiver", name, f.Name())
			}
		}
	}
}

func (d *describer) fields(owner string, structure *types.Struct) {
	for i := range structure.NumFields() {
		field := structure.Field(i)
		if field.Exported() {
			d.add("type %s, field %s %s", owner, field.Name(), d.text(field.Type()))
			if key, _, _ := strings.Cut(reflect.StructTag(structure.Tag(i)).Get("json"), ","); key != "" {
				d.add("type %s, field %s is %q in JSON", owner, field.Name(), key)
			}
		}
		t := field.Type().Underlying()
		if pointer, ok := t.(*types.Pointer); ok {
			t = pointer.Elem().Underlying()
		}
		if embedded, ok := t.(*types.Struct); ok && field.Embedded() {
			d.fields(owner, embedded)
		}
	}
}

// text is [types.TypeString] without the names of parameters, which may change.
func (d *describer) text(t types.Type) string {
	switch t := t.(type) {
	case *types.Pointer:
		return "*" + d.text(t.Elem())
	case *types.Slice:
		return "[]" + d.text(t.Elem())
	case *types.Map:
		return "map[" + d.text(t.Key()) + "]" + d.text(t.Elem())
	case *types.Signature:
		return "func" + d.signature(t)
	case *types.Interface:
		if t.IsMethodSet() && t.NumMethods() > 0 {
			return "interface { " + join(t.Methods(), "; ", func(f *types.Func) string { return f.Name() + d.signature(f.Signature()) }) + " }"
		}
	case interface {
		Obj() *types.TypeName
		TypeArgs() *types.TypeList
	}:
		// A user reaches the members of a type that has no public name, too.
		if object := t.Obj(); object.Pkg() != nil && (!object.Exported() || isInternal(object.Pkg().Path())) {
			d.declaration(object)
		}
		return d.name(t.Obj()) + bracket(join(t.TypeArgs().Types(), ", ", d.text))
	}
	return types.TypeString(t, (*types.Package).Name)
}

// name qualifies a type of another module by its whole path, which has its major version.
func (d *describer) name(object *types.TypeName) string {
	if object.Pkg() == nil || object.Pkg() == d.pkg {
		return object.Name()
	}
	return strings.TrimPrefix(object.Pkg().Path(), path.Dir(module)+"/") + "." + object.Name()
}

func (d *describer) signature(s *types.Signature) string {
	last := s.Params().Len() - 1
	parameters := join(s.Params().Variables(), ", ", func(v *types.Var) string {
		if s.Variadic() && v == s.Params().At(last) {
			return "..." + strings.TrimPrefix(d.text(v.Type()), "[]")
		}
		return d.text(v.Type())
	})
	results := join(s.Results().Variables(), ", ", func(v *types.Var) string { return d.text(v.Type()) })
	if s.Results().Len() > 1 {
		results = "(" + results + ")"
	}
	return strings.TrimSpace("(" + parameters + ") " + results)
}

func (d *describer) typeParameters(list *types.TypeParamList) string {
	return bracket(join(list.TypeParams(), ", ", func(p *types.TypeParam) string { return p.Obj().Name() + " " + d.text(p.Constraint()) }))
}

func join[T any](items iter.Seq[T], separator string, text func(T) string) string {
	var texts []string
	for item := range items {
		texts = append(texts, text(item))
	}
	return strings.Join(texts, separator)
}

func bracket(list string) string {
	if list == "" {
		return ""
	}
	return "[" + list + "]"
}
