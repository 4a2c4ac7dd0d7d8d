package shardflight;

import java.io.IOException;
import org.apache.lucene.index.DocValues;
import org.apache.lucene.index.LeafReader;
import org.apache.lucene.index.NumericDocValues;
import org.apache.lucene.index.SortedNumericDocValues;

/** Numeric doc values, as the 64 bits that Lucene keeps. */
final class NumberReader implements ColumnReader {
    private final LeafReader leaf;
    private final String field;
    private final SingleValues single;

    NumberReader(LeafReader leaf, String field) throws IOException {
        this.leaf = leaf;
        this.field = field;
        single = singleton() == null ? null : new SingleValues(leaf, field, () -> new Cursor(singleton()));
    }

    static boolean isSingleValued(LeafReader leaf, String field) throws IOException {
        // Lucene 8 does not take the values of a field that a segment lacks for single ones.
        return leaf.getFieldInfos().fieldInfo(field) == null
                || DocValues.unwrapSingleton(DocValues.getSortedNumeric(leaf, field)) != null;
    }

    private record Cursor(NumericDocValues values) implements SingleValues.Cursor {
        @Override
        public boolean moveTo(int doc) throws IOException {
            return values.advanceExact(doc);
        }

        @Override
        public long value() throws IOException {
            return values.longValue();
        }
    }

    @Override
    public int read(int[] docs, int rows, int byteLimit, Values out) throws IOException {
        out.reset(rows, true);
        if (single != null) {
            single.read(docs, rows, out.numbers, out);
            return rows;
        }
        SortedNumericDocValues values = DocValues.getSortedNumeric(leaf, field);
        for (int row = 0; row < rows; row++) {
            if (values.advanceExact(docs[row])) {
                for (int left = values.docValueCount(); left > 0; left--) {
                    out.addNumber(values.nextValue());
                }
            }
            out.endRow(row);
            if (row > 0 && out.byteCount() > byteLimit) {
                return row;
            }
        }
        return rows;
    }

    private NumericDocValues singleton() throws IOException {
        return DocValues.unwrapSingleton(DocValues.getSortedNumeric(leaf, field));
    }
}
