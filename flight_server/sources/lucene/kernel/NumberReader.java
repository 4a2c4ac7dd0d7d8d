package shardflight;

import java.io.IOException;
import org.apache.lucene.index.DocValues;
import org.apache.lucene.index.LeafReader;
import org.apache.lucene.index.NumericDocValues;
import org.apache.lucene.index.SortedNumericDocValues;

/** Numeric doc values, as the 64 bits that Lucene keeps. */
record NumberReader(LeafReader leaf, String field) implements ColumnReader {
    @Override
    public int read(int[] docs, int rows, int byteLimit, Values out) throws IOException {
        out.reset(rows, true);
        SortedNumericDocValues values = DocValues.getSortedNumeric(leaf, field);
        NumericDocValues single = DocValues.unwrapSingleton(values);
        if (single != null) {
            readSingle(single, docs, rows, out);
            return rows;
        }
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

    private static void readSingle(NumericDocValues values, int[] docs, int rows, Values out) throws IOException {
        long[] numbers = out.numbers;
        int[] rowEnds = out.rowEnds;
        int count = 0;
        for (int row = 0; row < rows; row++) {
            if (values.advanceExact(docs[row])) {
                numbers[count++] = values.longValue();
            }
            rowEnds[row + 1] = count;
        }
        out.count = count;
        out.oneEach = count == rows;
    }
}
