package fleet

import (
	"reflect"
	"testing"
)

func TestTalliesAddAndSubtractInEveryField(t *testing.T) {
	var fill func(v reflect.Value, with float64)
	fill = func(v reflect.Value, with float64) {
		if v.Kind() != reflect.Struct {
			v.SetFloat(with)
			return
		}
		for _, field := range v.Fields() {
			fill(field, with)
		}
	}
	all := func(with float64) (tally Tally) {
		fill(reflect.ValueOf(&tally).Elem(), with)
		return tally
	}
	if got := all(5).Plus(all(3)).Since(all(1)); got != all(7) {
		t.Errorf("got %+v, want 7 throughout", got)
	}
}
